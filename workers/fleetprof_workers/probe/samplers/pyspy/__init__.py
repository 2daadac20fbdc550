"""The py-spy sampler, with its workarounds."""
