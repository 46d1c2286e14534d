"""Speech recognizers behind one interface. `resolver.plan_system` is the entry point."""
