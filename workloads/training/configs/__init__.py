"""The parts of a Hugging Face config.json, which `hugging_face.py` puts together."""
