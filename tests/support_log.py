"""A small bank's log. The agent states figures, and only the customer's first turn has an intent."""

import random

SETTINGS = {
    **{f"model.{name}": 24 for name in ("units", "embedding_dim", "mlp_units")},
    **{"fit.epochs": 16, "fit.patience": 16, "fit.learning_rate": 0.03, "data.test_fraction": 0},
    **{"rl.steps": 2, "rl.batch_size": 4, "rl.rewards.non_repetition": 1, "answers.forced_replies": 2},
}


def support_log(count, seed=0):
    draws, dialogs = random.Random(seed), []
    for number in range(count):
        named, other = (f"${draws.randrange(10, 999)}" for _ in range(2))
        person = draws.choice(["Ana", "Bo", "Carl", "Dora"])
        intent, asked, act, reply = [
            ("balance", "What is my balance?", "inform", f"Your balance is {other}."),
            ("balance", f"I spent {named}. What is my balance?", "inform", f"Your balance is {other}."),
            ("transfer", f"Send {named} to {person}.", "confirm", f"Shall I send {named} to {person}?"),
            ("branch", "When do you open?", "inform", f"We open at {draws.randrange(7, 11)} am."),
            ("card", "I need help.", "request", "Which card is it about?"),
            ("loan", "I need help.", "request", "Which loan is it about?"),
        ][number % 6]
        turns = [
            {"speaker": "Customer", "text": asked, "act": "ask", "intent": intent},
            {"speaker": "Agent", "text": reply, "act": act},
            {"speaker": "Customer", "text": f"Thanks, that is all, ref {seed}x{number}.", "act": "thank"},
            {"speaker": "Agent", "text": "Have a nice day.", "act": "goodbye"},
        ]
        dialogs.append({"turns": turns})
    return dialogs
