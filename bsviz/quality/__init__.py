"""Two questions: is the kernel right, and is the pattern good enough for a model?"""
