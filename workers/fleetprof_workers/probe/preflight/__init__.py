"""The checks that come before a capture: identity, the operator's policy, and the kernel's permission."""
