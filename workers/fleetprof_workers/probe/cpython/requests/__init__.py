"""Which request or job a stack works for."""
