"""What a chat model answers to 30 ordinary openers, for a reader to judge.

    python benchmarks/chat_openers.py runs/demo/chat [--trial]

A reply is to the point if it is well formed, and a person who had understood the opener could have said it:
it answers a question, or takes up what was said. A filler that would follow any opener, such as "That's cool"
or "I don't know", counts apart as generic. Anything else is wrong. The openers and this rule were fixed
before any reply was seen. Settings are chosen on the other openers, which `--trial` gives.
"""

import argparse

import tfdialog

OPENERS = [
    "I went hiking this weekend",
    "Hi! How are you doing today?",
    "Hello",
    "Good morning!",
    "What's your name?",
    "Where are you from?",
    "What do you do for a living?",
    "What do you like to do for fun?",
    "Do you have any pets?",
    "What kind of music do you like?",
    "Have you seen any good movies lately?",
    "What's your favorite food?",
    "Do you play any sports?",
    "Any plans for the weekend?",
    "How was your day?",
    "Do you have brothers or sisters?",
    "What are you studying?",
    "Have you read any good books?",
    "I just got a new job!",
    "I'm so tired today",
    "It's raining again",
    "I have an exam tomorrow",
    "My dog is sick",
    "I'm going to Italy next month",
    "I made pizza last night",
    "Today is my birthday",
    "I'm learning to play the guitar",
    "I just moved to a new city",
    "I had a terrible day at work",
    "Nice to meet you",
]
TRIAL_OPENERS = [
    "Hey there",
    "How's it going?",
    "What's up?",
    "How old are you?",
    "Where do you live?",
    "Do you like to travel?",
    "What's your favorite TV show?",
    "Do you like cooking?",
    "What did you do yesterday?",
    "Are you married?",
    "What's the weather like there?",
    "Do you play video games?",
    "I went to the beach yesterday",
    "I bought a new car",
    "I can't sleep",
    "My sister is getting married",
    "I lost my phone",
    "I'm hungry",
    "I saw a great concert last week",
    "I have a cold",
    "I started running",
    "It's so hot outside",
    "I passed my driving test!",
    "I have so much homework",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--trial", action="store_true")
    arguments = parser.parse_args()
    openers = TRIAL_OPENERS if arguments.trial else OPENERS
    for opener, answer in zip(openers, tfdialog.load(arguments.run).predict(openers), strict=True):
        print(f"{opener:40} {answer['reply']}")


if __name__ == "__main__":
    main()
