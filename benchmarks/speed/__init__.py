"""The speed of the whole service. Baselines are measured in the same run as their figures."""
