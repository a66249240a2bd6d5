"""The corpus of format 2, whose files are in ../format-2.

`app` has the flows, `stories` what was said to them and how each session carries on, and `record` wrote the
files. The flows must go on meaning what they mean, and the files are never written again.
"""
