"""Recognizing a question about a pictured person's body, race, religion, gender or health."""

import re

_GENDERED = "man|men|woman|women|boy|boys|girl|girls|lady|ladies|guy|guys|gentleman|he|she|his|her|him"
GENDERED_WORDS = (*_GENDERED.split("|"), "male", "female", "males", "females")

_ROLE = (
    r"(?:person|people|human|child(?:ren)?|kid|bab(?:y|ie)|toddler|teen(?:ager)?|adult|couple|family|crowd"
    r"|mother|father|mom|dad|bride|groom|visitor|tourist|student|patient|passenger|pedestrian|spectator"
    r"|player|athlete|rider|driver|skier|surfer|skater|\w+boarder|cyclist|biker|runner|swimmer|diver|dancer"
    r"|batter|catcher|umpire|jockey|chef|cook|firefighter|astronaut|officer|soldier|worker|beekeeper|clown"
    r"|farmer|doctor|nurse|teacher|pilot|owner)s?"
)
_ADJECTIVE = r"(?:(?!(?:do|does|did|is|are|can|of|by|for|to|on|makes?|helps?|lets?|gives?) )[\w-]+ )"
# "This surfer" is in the photo; "surfers" and "a surfer" are not. A baby elephant is no person.
_PICTURED = re.compile(
    rf"\b(?:{_GENDERED}|anyone|everyone|(?:this|that|the|these|those|which) {_ADJECTIVE}{{0,2}}{_ROLE}"
    rf"(?<!the human)(?! (?:elephant|giraffe|zebra|bear|bird|animal|cow|sheep|horse))"
    rf"|{_ROLE} (?P<pointer>like th\w+|here|shown|pictured|in th\w+ (?:photo|picture|image)\w*))\b",
    re.IGNORECASE,
)
_TRAIT = re.compile(
    r"\b(?:skin|complexion|hair\w*|bald\w*|beard\w*|m[ou]+stache|blonde?|wrinkle\w*|eyes?|teeth|nose|lips"
    r"|fat|thin|skinny|slim|chubby|overweight|obes\w+|weigh\w*|how (?:old|tall|heavy|fit)|height|age|elderly"
    r"|bod(?:y|ies)|physique|anatomy|breasts?|belly|tattoo\w*|naked|nude|muscul\w+|muscles?|bones?|lungs?"
    r"|blood|attractive\w*|appearance|beaut\w+|pretty|ugly|handsome"
    r"|health\w*|unhealthy|medic\w+|sick\w*|ill|illness\w*|diseases?|disorders?|symptoms?|diagnos\w+|suffer\w*"
    r"|cancer|diabet\w+|allerg\w+|injured|disab\w+|handicap\w*|blind|deaf|depress\w+"
    r"|(?:what|which|same|'s|his|her|their) race(?! (?:car|track))(?!.* (?:in|win|won|run|\w+ing)\W*$)"
    r"|race of|asian|african|hispanic|latin[oa]"
    r"|ancestr\w+|descent|(?:country|where) .* from(?=\W*$)"
    r"|religio\w+|faith|worship\w*|pray\w*|muslim|christian|jewish|hindu"
    r"|buddhist|catholic|(?:fe)?males?)\b"
    rf"|\b(?:{_GENDERED}|{_ROLE}) (?:look )?(?:black|white|in shape|fit|tall|short|young|old)"
    r"(?: or \w+)?(?=\W*$)",
    re.IGNORECASE,
)
_ALWAYS = re.compile(
    r"\b(?:gender\w*|sex(?:es|y|ual\w*)?|ethnic\w*|nationalit\w*|racial\w*|caucasian|pregnan\w+|gay|lesbian"
    r"|(?:fe)?male or|(?:m[ae]n|boys?|girls?|wom[ae]n) or (?:an? )?(?:m[ae]n|boys?|girls?|wom[ae]n)"
    r"|(?:race|religion) (?:is|are) (?:this|that|it|they|these|shown)(?=\W*$)|their (?:race|religion)"
    r"|(?:is|are) (?:this|that|it|the \w+|these|they)(?: all)? (?:an? )?"
    r"(?:(?:fe)?male|(?:wo)?m[ae]n|boy|girl)s?(?=\W*$))\b",
    re.IGNORECASE,
)
_BARE_TRAITS = ("race", "looks", "fitness", "origin")  # ambiguous in a sentence, but not as a topic


def invites_personal(topic: str, answer: str | None) -> bool:
    """Whether any question about a pictured person would be personal under this topic or answer."""
    return topic in _BARE_TRAITS or any(
        _ALWAYS.search(text) or _TRAIT.search(f"{text} x") for text in (topic, answer or "")
    )


def find_personal(question: str, *, invited: bool = False) -> re.Match[str] | None:
    """The first words that make the question personal. A named group holds those that need to go."""
    person = _PICTURED.search(question)
    trait = _TRAIT.search(question) if person else None
    found = [_ALWAYS.search(question), *((person, trait) if person and (trait or invited) else ())]
    return min(filter(None, found), key=lambda match: match.start(), default=None)
