"""Rules that tell an implementer what their code gets wrong."""
