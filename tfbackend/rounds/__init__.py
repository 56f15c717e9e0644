"""One round of a package over a client store, as steps that need no Beam."""
