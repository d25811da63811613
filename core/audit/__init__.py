"""Events as people read them: what each is about, who may see it, and how it is said."""
