from deciderflow.models.sentences.guard import write_guard as write_guard
