# `deciderflow params` lists every key with its meaning, range and default.
data:
  train: data/tickets.csv
  test: data/test_tickets.csv
  state: text
  questions:
    team: {type: choice, instructions: "Which team should handle this?"}
    refund: {type: noul, instructions: "Does the customer ask for a refund?"}
    urgency: {type: score, instructions: "How urgent is it?", criteria: [low, medium, high]}
# To keep a decoder's run on a CPU short:
train:
  epochs: 1
evaluate:
  fragility_decisions: 60
