"""The engines' own benchmark tools, given the harness's prompts and read into the harness's form."""
