"""Findings, and the checks that several commands share."""
