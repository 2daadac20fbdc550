"""Findings: simple rules that are applied to a profile. Each gives its evidence, and the next command."""
