"""Stage 3: which families of mechanisms do those papers fall into?"""
