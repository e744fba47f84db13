"""Learn from labels as a person gives them, and choose what to label next. Start at `Learner`."""
