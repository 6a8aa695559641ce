"""Defines iteration domains, their transforms, and the domains of a tensor."""
