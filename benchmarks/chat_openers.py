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
    "I just started a new semester",
    "My laptop stopped working",
    "I ran a marathon on Sunday",
    "My wife is pregnant",
    "I have a dentist appointment tomorrow",
    "I'm baking cookies right now",
    "My flight got cancelled",
    "I got an A on my paper",
    "We're going skiing next week",
    "I miss my family",
    "I'm studying computer science",
    "It's a beautiful day outside",
    "I lost my keys again",
    "I'm reading a really good book",
    "My roommate is so annoying",
    "I hate waking up early",
    "I went to Disneyland last summer",
    "I've got the flu",
    "I play basketball every Friday",
    "I need to get back to work",
    "Hi, how's your week going?",
    "What's your favorite season?",
    "Do you have any hobbies?",
    "Have you seen Star Wars?",
    "Where did you grow up?",
    "Do you like coffee?",
    "What did you have for lunch?",
    "Are you a student?",
    "It was nice talking to you",
    "Good night",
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
    "I went hiking this weekend",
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
    "What's your name?",
    "What kind of music do you like?",
    "Do you have any pets?",
    "Nice to meet you",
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
