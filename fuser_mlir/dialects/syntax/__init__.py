"""The op syntax and the attributes that all the dialects share."""
