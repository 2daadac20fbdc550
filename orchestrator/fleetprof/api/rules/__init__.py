"""Managing rules, checking their conditions, and firing them."""
