"""What the language's operations, units and phrases mean, whatever the back end."""
