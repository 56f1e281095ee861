"""Stage 7: does the gain hold on tasks that the search never saw?"""
