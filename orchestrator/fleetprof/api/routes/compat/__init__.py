"""Routes that speak other tools' protocols: Ray's dashboard and `go tool pprof`."""
