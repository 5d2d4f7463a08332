"""Files, models and command-line manners that the four tools share."""
