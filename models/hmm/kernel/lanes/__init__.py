"""The recursions over lanes of entities, written as code for LLVM to compile."""
