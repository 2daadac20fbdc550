"""Linux's own interfaces: /proc, cgroups and ELF."""
