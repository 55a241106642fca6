from tfdialog.chat.report import chat_verdict

FIGURES = {"perplexity": 30.0, "perplexity_low": 28.0, "perplexity_high": 32.0, "perplexity_unigram": 250.0}
FIGURES |= {"attribute_accuracy_act": 0.5, "attribute_turns_act": 100, "attribute_majority_act": 0.45}
TRAINING = {"epochs": 3, "best_epoch": 3, "stopped_by": "fit.epochs"}


def test_a_small_gain_and_a_loss_are_called_so():
    tuning = {"tuned": True, "supervised_reward": 4.0, "reward": 4.04}
    figures = FIGURES | {"distinct_1_gain": 0.88, "length_gain": 1.001}
    language, attributes, tuned, advice = chat_verdict(
        {"validation": {}, "test": figures, "tuning": tuning, "training": TRAINING}
    )
    assert "test data, the model's perplexity is 30.0 (95% interval 28.0 to 32.0)" in language.text
    assert "50% of the time (40% to 60%), which is on a par with" in attributes.text
    assert "by 1.0%" in tuned.text and "words fell by 12% and the length stayed the same" in tuned.text
    assert "raise fit.epochs" in advice.text and not language.warning


def test_a_model_that_does_not_beat_word_frequencies_gets_a_warning():
    report = {"validation": FIGURES | {"perplexity_unigram": 31.0}, "tuning": {}}
    language, _, advice = chat_verdict(report | {"training": TRAINING | {"best_epoch": 1}})
    assert language.warning and "does not clearly beat" in advice.text and "more data" in advice.text
