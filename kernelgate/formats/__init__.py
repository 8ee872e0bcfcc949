"""Uploaded files, and the references and submissions that they hold."""
