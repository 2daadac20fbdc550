"""One file for each group of routes. They only translate HTTP; the other packages of the API do the work."""
