"""Where does each trace cancel its reading, by forced answers and by the probe?"""
