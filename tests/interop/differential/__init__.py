"""Sends the same requests to two servers and compares everything that comes back."""
