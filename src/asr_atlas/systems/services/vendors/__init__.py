"""One module per vendor, with a `Service` subclass of the same name, which is the prefix of its models."""
