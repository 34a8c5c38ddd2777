"""The tracking model: a baseline that follows each entity, and a chain of events on its errors."""
