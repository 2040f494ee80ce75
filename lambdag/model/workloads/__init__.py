"""The kinds of job whose controllers we know, and the gangs that follow from them."""
