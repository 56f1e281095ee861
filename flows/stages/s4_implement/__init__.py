"""Stage 4: which modules are candidates?"""
