"""Operator test cases."""
