"""Serving inside an asyncio program."""
