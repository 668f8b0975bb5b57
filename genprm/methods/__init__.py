"""The guests. They may import the core, which knows them only through `registry.GUESTS`."""
