"""The engines that run them."""
