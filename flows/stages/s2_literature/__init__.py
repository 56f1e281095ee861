"""Stage 2: which papers bear on those failures?"""
