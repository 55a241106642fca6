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
    "I finally finished my thesis",
    "My car broke down this morning",
    "We adopted a kitten yesterday",
    "I have a headache",
    "I'm going camping on Saturday",
    "My grandma passed away last week",
    "I got engaged!",
    "I burned my dinner",
    "It snowed all night here",
    "I failed my math test",
    "I work at a hospital",
    "I'm from Texas",
    "I've been watching a lot of Netflix",
    "My team won the game tonight",
    "I'm really nervous about my interview",
    "I love chocolate ice cream",
    "I didn't get much sleep last night",
    "My brother is visiting this week",
    "I broke my arm",
    "I have to go to bed now",
    "Hey, how have you been?",
    "What's your favorite color?",
    "Do you speak any other languages?",
    "Have you ever been to Europe?",
    "What time is it there?",
    "Do you like dogs or cats?",
    "What are you doing tonight?",
    "Do you have a job?",
    "Thanks for the chat",
    "See you later",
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
