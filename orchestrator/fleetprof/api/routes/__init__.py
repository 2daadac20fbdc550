"""One file for each group of routes. They translate HTTP, and leave the work to the modules above."""
