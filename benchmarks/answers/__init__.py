"""Planted faults in real frameworks: does the first screen of the default command name them?"""
