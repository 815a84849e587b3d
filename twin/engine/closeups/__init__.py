"""Close-ups: small packet runs that tell the flow model what it cannot know."""
