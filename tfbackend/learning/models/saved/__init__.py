"""Models as SavedModels, in TFF's layout, with what that leaves out beside it."""
