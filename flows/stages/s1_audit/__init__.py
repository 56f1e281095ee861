"""Stage 1: how does the champion fail?"""
