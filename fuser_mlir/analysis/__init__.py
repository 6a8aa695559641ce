"""These analyses find facts about a fusion. Nothing here changes the IR."""
