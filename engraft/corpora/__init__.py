"""From facts and documents to the sentences that teach them."""
