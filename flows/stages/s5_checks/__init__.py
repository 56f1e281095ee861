"""Stage 5: which candidates work at all?"""
