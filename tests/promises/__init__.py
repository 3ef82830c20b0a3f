"""What the manuals of releases show to users, and what users have stored with them.

These tests use only what a user can. A change that has to alter one needs an upgrade step.
"""
