"""Stage 6: which combination does best on the search split?"""
