"""Signing in to the console."""


def link(url: str, token: str) -> str:
    return url
